from midturn.providers.driver import HttpProvider


class Gemini(HttpProvider):
    api = "gemini"
