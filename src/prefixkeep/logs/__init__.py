"""Audits files, in which a conversation may be spread out, out of order, or incompletely recorded.

The first pass reads each part of each file once, and judges its exchanges in file order, as the proxy
judges live traffic. It also writes them to a spill, and notes the marks of each conversation. The join then
finds the conversations that share a mark. Those, and any that the first pass could not finish, go through the
second pass: it loads them from the spills, puts each request behind the reply that it goes on from, infers
what the recording does not show, and judges them. An executor says where the two passes run.
"""
