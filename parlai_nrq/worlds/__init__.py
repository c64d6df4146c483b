"""ParlAI worlds. The module or package `X` here holds the worlds of the task `-t X`."""
