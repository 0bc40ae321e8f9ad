"""The stages that an announcement passes, one file each. Read them in this order:

1. `intake` takes messages from the sources, writes items to the journal, and acks.
2. `filter`, which intake calls, decodes each message and applies the masks.
3. `prepare` runs what comes before the download, on an item that `flow.origins` has claimed.
4. `fetch` gets the file, verified, under a temporary name or into memory.
5. `land` syncs it and gives it its final name.
6. `steps` runs the hooks, tasks and outputs.
7. `record`, only with `keep` or `duplicates_by`, notes what was delivered.
8. `settle` writes the end of the claim to the journal.
"""
