"""Forecasting a sweep without GPUs."""
