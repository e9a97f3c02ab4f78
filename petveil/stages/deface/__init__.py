"""Plan, write and prove the files of one study."""
