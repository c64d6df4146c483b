"""Option presets. The file `NAME.opt` here is `-o nrq/NAME`."""
