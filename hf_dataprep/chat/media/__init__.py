"""The images and videos in chats.

While packing, `files` reads them, with `pictures`, `videos` and `playback`, and `layouts` says which tokens stand for
them. The pictures stay encoded until a collator makes their pixels with `preprocessing`.
"""
