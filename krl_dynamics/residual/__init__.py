"""The KRL core, which knows nothing of time, tables or roads."""
