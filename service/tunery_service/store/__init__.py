"""The database, which is the record of results and the queue of tasks."""
