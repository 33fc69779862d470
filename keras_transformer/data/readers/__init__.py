"""One reader a corpus format. Each gives pairs as the file has them; `Corpus` tidies them."""
