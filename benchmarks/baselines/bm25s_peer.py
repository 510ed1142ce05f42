"""bm25s with its defaults, its English stop words and the Snowball stemmer."""

import bm25s
import Stemmer


class Bm25s:
    def __init__(self, cases):
        self.ids, self.stemmer, self.index = [case["id"] for case in cases], Stemmer.Stemmer("english"), bm25s.BM25()
        self.index.index(self.tokens([case["problem"] for case in cases]), show_progress=False)

    def tokens(self, texts):
        return bm25s.tokenize(texts, stopwords="en", stemmer=self.stemmer, return_ids=False, show_progress=False)

    def search(self, text, k):
        places, _ = self.index.retrieve(self.tokens([text]), k=min(k, len(self.ids)), show_progress=False)
        return [self.ids[place] for place in places[0]]
