"""What people decided and signed, and what they were shown."""
