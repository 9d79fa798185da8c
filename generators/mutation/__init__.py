"""Graphs with no fusion of ours behind them, and the choices that mutate them by type and schema."""
