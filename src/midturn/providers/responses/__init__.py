from midturn.providers.driver import HttpProvider


class Responses(HttpProvider):
    api = "responses"
