"""ParlAI agents. The module `some_name` here holds `SomeNameAgent`, the model `-m some_name`."""
