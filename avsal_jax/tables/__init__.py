"""Text tables as trackers and spreadsheets save them."""
