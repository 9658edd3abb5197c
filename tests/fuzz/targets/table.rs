#![no_main]

hutchmq_fuzz::target!(TABLE);
