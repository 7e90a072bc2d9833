"""The API's rules for thinking, as pure functions: no I/O, no clock and no SDK.

`canonical` and `content` reduce each block to what the API compares. `prefix` strings messages together as
nodes, with a running digest. When a reply is made, `binding` records what each of its thinking blocks stands
behind. When the block comes back, `judge` compares it with that record, and `compat` allows for records that
an earlier release stored. The facts that these depend on are tables: `models`, `platforms` and `evidence`.
"""
