"""The stop list of ``stop_words="auto"``: English function words, and no word with a topic."""

#: Words that are also common nouns, names or abbreviations, such as "may" and "us", are left out.
ENGLISH_FUNCTION_WORDS = frozenset(
    """
    a about above across after again against all almost along already also although always am
    among an and another any anyone anything are around as at be because been before behind being
    below between beyond both but by can cannot could did do does doing done down during each
    either else enough even ever every few for from further had has have having he hence her here
    hers herself him himself his how however i if in into is it its itself just least less many me
    might more moreover most much must my myself neither never no nor not now of off often on once
    only onto or other others otherwise our ours ourselves out over own per perhaps quite rather
    same several shall she should since so some someone something such than that the their theirs
    them themselves then there thereby therefore these they this those though through throughout
    thus to too toward towards under unless until up upon very via was we were what whatever when
    whenever where whereas whether which while who whom whose why will with within without would
    yet you your yours yourself yourselves
    """.split()  # noqa: SIM905
)
