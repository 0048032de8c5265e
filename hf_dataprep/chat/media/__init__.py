"""The images and videos in chats."""
