"""What a task is made of. None of it knows of Ray."""
