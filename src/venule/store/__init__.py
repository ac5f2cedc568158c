"""The output directory: its run database, corrections and files, and the tables that are views of them.

`directory.open_store` reads typed rows, `run_writer.RunWriter` records a run, and `edits` records a review. No other
package holds SQL.

A command replaces or deletes a file only if it is still, byte for byte, what Venule wrote. A result that leaves the
table moves to `kept/`, and only `purge` deletes it.
"""
