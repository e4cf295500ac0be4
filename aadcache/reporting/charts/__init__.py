"""The charts. matplotlib loads slowly, so it is imported only when one of them is drawn."""
