"""What each kernel is, and the operations through which the rest of margent sees it."""
