from midturn.providers.driver import HttpProvider


class Anthropic(HttpProvider):
    api = "anthropic"
