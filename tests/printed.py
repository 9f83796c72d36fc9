"""Reading what the product prints."""


def flowing(printed):
    """Its text with one space between words, so that a phrase is found wherever its lines were broken."""
    return " ".join(str(printed).split())
