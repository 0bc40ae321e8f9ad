"""The whole main job in one process, with no server and no network: `pump demo`."""
