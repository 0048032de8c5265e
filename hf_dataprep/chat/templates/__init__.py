"""From a `Chat` to ids and labels.

`interface.Template` is all that callers see. `choice` builds one for a tokenizer, from either of two packages:
`mistral/` has Mistral's own formats, and `jinja/` runs a tokenizer's chat template.
"""
