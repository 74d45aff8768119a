"""Input handling, statuses, and all that differs between array libraries."""
