"""The engine that moves one flow's files. Start at `pipeline`, which joins the stages in `stages`."""
