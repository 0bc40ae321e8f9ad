"""The steps that follow landing, for the `steps` stage: `build` lists them in order."""
