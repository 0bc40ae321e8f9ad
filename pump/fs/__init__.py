"""Local files and directories. Unless a function is a coroutine, it blocks, and belongs on a thread."""
