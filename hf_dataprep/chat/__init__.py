"""From a row to the ids and labels of one chat.

    row ──reading──▶ Chat (messages) ──jinja/ or mistral/──▶ signed ids

`media` finds and reads a chat's pictures, and `media_layouts` says which tokens stand for them.
`codec` runs these steps over many rows. Nothing here sees a job's options: it is given a `TemplateChoice`, a
`MediaChoice` and `Limits`.
"""
