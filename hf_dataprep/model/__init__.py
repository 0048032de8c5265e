"""Opening, resizing, training, evaluating and saving models.

    saving      the one way to open and save a model, with `leftovers`, `files` and `rope`
    resizing    rows for new tokens and none for pruned ones, with `token_tables` and `config_ids`
    train       the job. `trainer` runs it, with `objective`, `lora` and `resuming`
    evaluate    the job. `windows` and `chat_sample` draw what `losses` and `generating` measure

`answers` and `judging` choose and judge generated answers, and `exposure` looks for test text in the training data.
"""
