"""From a row to the ids and labels of one chat.

    row ──reading/──▶ Chat (model.py) ──templates/──▶ ids and labels

`media/` reads a chat's pictures and says which tokens stand for them. `codec.py` runs these steps over many rows.
"""
