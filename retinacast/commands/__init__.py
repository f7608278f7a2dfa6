"""The functions behind the commands that serve both tasks."""
