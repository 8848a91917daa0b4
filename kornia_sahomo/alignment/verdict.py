from __future__ import annotations
def doubt_about_match(c):
    return "" if c and c[0].refinement.sharpness>2.8 else "no part of the search image matches the template"
def doubt_about_precision(c,p): return ""
def predicted_error(c,p,size): return p.corner_spread(size)
