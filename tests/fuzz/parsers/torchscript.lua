local format_script = require("torch_files").format_script

return require("torch_cases").define({
  format_script "y = (self.layer).forward(x, )\nreturn torch.relu_(torch.mul(y, self.scale))",
  format_script [[
memory = self.memory
_0 = torch.copy_(torch.slice(memory, 1, 0, 1), torch.sum(x, [1], True))
a, b, = torch.chunk(torch.add(x, memory, alpha=2), 2, -1)
return (torch.cat([b, a], 1), torch.view(a, [1, -1]))]],
  format_script [[
parts = annotate(List[Tensor], [])
for i in range(torch.size(x, 1)):
  if torch.eq(i, 0):
    _1 = torch.append(parts, torch.select(x, 1, i))
  else:
    _2 = torch.append(parts, torch.index(x, [None, torch.tensor(-1)]))
n = 3
while torch.gt(n, 0):
  n = torch.sub(n, 1)
d = {"a\n": torch.softmax(torch.stack(parts, 1), -1)}
return (getattr(self, "layer")).forward(torch.to(d["a\n"], 6), )]],
}, "encode_script", 500)
