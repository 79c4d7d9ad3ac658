"""The fingerprints of the releases that the routes were tested with.

To add a release, put the fingerprints that `python/tests/test_pyriemann.py` reports here, and run
that file and pyRiemann's own tests under the patch.
"""

#: Each release lists only what differs from those before it.
RELEASES = {
    "pyRiemann": {
        "0.9": """
            57976af2a5a1 ec99354bdb80 54ba7928a455 2967625f9c1a 611b200c6b4f ee25cf993bdb
            9fb19850e239 e613275e5f5a 2d6a7cdb1919 ccb0821adf31 6ad02f426ed7 7afb8dc0380f
            b85214565bf5 f20503b1af9e 912ad7327d5e 5fdda0120a5b 776e6c979f7e 6390d84eb05e
            9197b28eb702 6eb102183eda 067e38afc0d3 8b696b56136a 3dba47cc8bb1 39bb63503d55
            6898d0d9c6c0 c6be2cebdf7e 5c198395f4bd
        """,
        "0.10": """
            36d315a796d9 74cddcd43b0b 907206dbc163 8612e55e7ba7 3afc2b09032c e81af2053fd6
            e94df2089a63 f502d3dcc079 fd7cd28650eb 25271b63ac23 c79a1cba1778 13b9dddd3d3c
            f6702c619f9d
        """,
        "0.11": """
            7c790451cb80 e4a9641db8ee b84e6f1fc9fe f587b6ed0b30 d2f9fc67fd04 9d0a3e227727
            75dcd550306b 81969710355b 4df51f5823c1 eb2e2edd953c ad632b7c1dcf 8baf58190991
        """,
        "0.12": """
            4ee9da85088d 17c5c7c2b6c6 1bf0a7045eee 46a86aab71fa 89dfc5da34d9 cec719c00fcc
            1c2a963439e4 618cfe2ee300 c23644c49801 b0ee91091063 c9c595a004db 63bceb812e80
            39b390013fff 44fdf749d178 c52953c98fe4 a6ccdf57b217 3faed64e687e a20ce21a6be7
            0a15ed40f5c4 7738d69b74cb 572475485499 1c60023fc346 246c22ff8461 7a95065ad980
            15093ae7f488 fc5b56a7c31f 20298a699a93
        """,
    },
    "scikit-learn": {
        "1.5": "36bad541db26",
        "1.6": "",
        "1.7": "",
        "1.8": "",
        "1.9": "",
        "1.10": "4aeaf7599397",
    },
}

TESTED_VERSIONS = tuple(RELEASES["pyRiemann"])
DIGESTS = frozenset(" ".join(x for each in RELEASES.values() for x in each.values()).split())


def describe() -> str:
    return " and ".join(f"{name} {', '.join(versions)}" for name, versions in RELEASES.items())
