"""Seasonality control: each flip is compared with the same time of day on other days."""
