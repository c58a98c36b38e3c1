"""Run folders: the store, selection rules, tables, plots and reports. No torch, no Ray."""
