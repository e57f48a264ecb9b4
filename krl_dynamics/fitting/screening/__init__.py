"""Finding the measurements that do not come from the system running by itself."""
