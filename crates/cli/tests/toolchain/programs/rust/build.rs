fn main() {
    cc::Build::new().file("src/sum.c").compile("sum");
    cc::Build::new().cpp(true).file("src/catch.cpp").compile("catch");
}
