"""The code that is copied, as it is, into saved folders. It imports nothing from this package.

    dsir_settings, dsir, modeling_dsir       a DSIR model, which `selection/model.py` extends
    spec, mana_backend, tokenization_mana    a Mana tokenizer, which `tokenizer/mana.py` extends
    errors                                   for both
    convert_to_gguf                          a script for a resized model

transformers sets the rules. These files import one another only as `from .name import ...`. Its older releases copy
only direct imports, so the file that `auto_map` names imports all the others itself. Any other import outside `try`,
even one for type checking, becomes a requirement of the saved folder. They must also run on transformers 4.57.
"""
