-- Five small scripts of about equal length in time. None raises an error or yields.

local seed = 1
local function random(limit)
  seed = (seed * 48271) % 2147483647
  return seed % limit + 1
end

local function calls()
  local function fibonacci(n)
    if n < 2 then return n end
    return fibonacci(n - 1) + fibonacci(n - 2)
  end
  return fibonacci(21)
end

local function floats()
  local inside = 0
  for row = -12, 12 do
    for column = -24, 12 do
      local x, y, steps = 0.0, 0.0, 0
      while steps < 60 and x * x + y * y < 4.0 do
        x, y = x * x - y * y + column / 12, 2.0 * x * y + row / 12
        steps = steps + 1
      end
      inside = inside + steps
    end
  end
  return inside
end

local function objects()
  local Node = {}
  Node.__index = Node
  local function tree(depth)
    if depth == 0 then return setmetatable({ weight = random(9) }, Node) end
    return setmetatable({ weight = depth, left = tree(depth - 1), right = tree(depth - 1) }, Node)
  end
  function Node:total()
    return self.weight + (self.left and self.left:total() + self.right:total() or 0)
  end
  local total = 0
  for _ = 1, 6 do total = total + tree(8):total() end
  return total
end

local function sorting()
  local numbers = {}
  for i = 1, 2000 do numbers[i] = random(1000000) end
  table.sort(numbers, function(a, b) return a > b end)
  return numbers[1] - numbers[1000]
end

local function strings()
  local lines = {}
  for i = 1, 800 do
    lines[i] = string.format("user%d GET /page/%x %d", random(50), random(4096), random(900))
  end
  local log, bytes = table.concat(lines, "\n"), {}
  for user, size in log:gmatch("(%w+) GET %S+ (%d+)") do
    bytes[user] = (bytes[user] or 0) + tonumber(size)
  end
  return bytes.user7 .. " " .. #log:gsub("/page/(%x+)", string.upper)
end

return table.concat({ calls(), floats(), objects(), sorting(), strings() }, " ")
