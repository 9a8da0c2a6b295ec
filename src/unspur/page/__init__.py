"""The review page, `report.html` and notebook tables."""
