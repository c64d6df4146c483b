"""GuessWhat?!: games, a simulator, the two players, self-play and its metrics."""
