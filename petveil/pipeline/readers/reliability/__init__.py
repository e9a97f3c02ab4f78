"""The reliability of a panel as a whole, in a finished study or a running one."""
