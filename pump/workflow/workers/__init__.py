"""Workers in the style of NEMO_Nowcast, and the channel by which they talk to pump."""
