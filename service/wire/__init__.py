"""From bytes to requests. Nothing here needs the web stack, and `fast_reader` needs no JSON library."""
