cmake_minimum_required(VERSION 3.20)
project(tfhost LANGUAGES C CXX)
