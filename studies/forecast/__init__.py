"""Find the number of detections that meets a target. Start at `command.py`."""
