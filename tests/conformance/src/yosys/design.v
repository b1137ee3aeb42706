// An accumulator machine. Its memory, state machine and arithmetic each call on other passes.

module alu (input [1:0] operation, input [7:0] a, b, output reg [7:0] result);
    always @* case (operation)
        2'd0: result = a + b;
        2'd1: result = a - b;
        2'd2: result = a * b;
        2'd3: result = a ^ (b << a[2:0]);
    endcase
endmodule

module top (input clock, reset, load, input [7:0] address, input [9:0] word, output reg [7:0] total);
    localparam FETCH = 2'd0, EXECUTE = 2'd1, HALT = 2'd2;

    reg [9:0] code [0:255];
    reg [9:0] instruction;
    reg [7:0] counter;
    reg [1:0] state;
    wire [7:0] result;

    alu alu (.operation(instruction[9:8]), .a(total), .b(instruction[7:0]), .result(result));

    always @(posedge clock)
        if (load) code[address] <= word;
        else instruction <= code[counter];

    always @(posedge clock)
        if (reset) begin
            state <= FETCH;
            counter <= 0;
            total <= 0;
        end else case (state)
            FETCH: if (!load) state <= EXECUTE;
            EXECUTE: begin
                total <= result;
                counter <= counter + 1;
                state <= instruction == 0 ? HALT : FETCH;
            end
        endcase
endmodule
