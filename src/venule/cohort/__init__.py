"""Running a task over many images: discovering inputs, dispatching them to workers and re-measuring corrections."""
