"""ParlAI teachers. The module or package `X` here is the task `-t X`."""
