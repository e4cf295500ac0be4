"""The first screen of a report: five questions, answered in plain words, and what to run next."""
